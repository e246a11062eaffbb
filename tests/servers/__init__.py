"""Real servers for the tests. Each installs itself on first use and listens on loopback only."""
