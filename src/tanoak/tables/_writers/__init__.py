"""Write tables as CSV, xlsx or Parquet."""
