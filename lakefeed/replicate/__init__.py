"""Keeps DynamoDB and CQL tables equal to the tables of the lake."""
