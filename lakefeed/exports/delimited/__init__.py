"""CSV and TSV. `style` works out how the files are written, `cells` cuts them, and `reader` makes the batches."""
