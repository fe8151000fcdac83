"""What reading and writing Parquet by hand have in common: its Thrift structs and their fields."""
