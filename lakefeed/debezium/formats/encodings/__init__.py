"""How a payload is encoded. `base.py` states the contract, and each encoding has a file."""
