"""Every operation that a broker serves, with the rights that it takes."""
