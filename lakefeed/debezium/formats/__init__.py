"""The converters' formats: JSON with or without schemas, and Avro."""
