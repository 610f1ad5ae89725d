"""All that is known of each backend, as one declared value. `registry` lists them."""
