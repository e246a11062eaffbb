"""How long a decimal may be. It stands apart from the types, since the config needs it and must not load Arrow."""

MAX_DIGITS = 38
