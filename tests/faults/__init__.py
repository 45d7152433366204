"""The fault test: a cluster in network namespaces, real clients, and one fault after another."""
