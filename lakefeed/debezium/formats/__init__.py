"""The converters' formats, each turned into plain JSON.

`framing.py` is the way in. A registry's format has three parts: a frame that gives the schema's id (`frames/`), a
registry that gives the schema (`kafka/registry/`), and an encoding of the payload (`encodings/`). `registered.py` joins
them, and `unsupported.py` names the formats that cannot be read.
"""
