"""Values, primitives, the dispatch point and the reverse-mode walk. Internal."""
