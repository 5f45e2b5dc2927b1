"""Value types, geometry, errors and storage primitives. Imports no other package of `bayesqa`."""
