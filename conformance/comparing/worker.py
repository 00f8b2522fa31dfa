"""The process at the other end of an isolated comparison."""

from conformance.comparing.isolated import serve

if __name__ == "__main__":
    serve()
