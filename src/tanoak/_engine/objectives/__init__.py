"""Split criteria, one module each. `base` defines the interface, and `registry` lists the implementations."""
