"""From the stages that a user wrote to the tree of nodes that runs."""
