"""The table model of relational databases, where each event carries a whole row and the latest of a key wins."""
