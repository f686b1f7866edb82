"""What use cases share: the store's rows with the operations of `rollup`."""
