"""The local web page and the HTTP API."""
