"""The first contact with a cluster: `init` writes a config, and `check` tests one."""
