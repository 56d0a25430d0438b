"""Running measures of how well predictions match labels. They are worked out on the host."""
