"""The disk or object store that holds a lake, behind one interface. It knows nothing of what the files mean.

`base.Storage` states the contract. To add a cloud, subclass `obstore_storage.ObstoreStorage` in a new file, as
`google` does, and add a line to `schemes`.
"""
