"""Side-by-side measurements. docs/performance.md describes the method and holds the results."""
