"""Convert string columns to numbers, timestamps, booleans and categories."""
