"""What a table's current rows are: its columns, the plan of what to read, and the engines that carry it out."""
