"""What carries out a plan: DuckDB or Spark."""
