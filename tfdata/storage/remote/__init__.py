"""Reading from object stores and web servers, through fsspec."""
