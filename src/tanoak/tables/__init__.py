"""Table input and output, and the encoding of tables as numeric matrices."""
