"""Open delimited text, Excel, Parquet and FITS files as batches of unparsed values."""
