"""From whole nests to tiles of them. A back end chooses the sizes."""
