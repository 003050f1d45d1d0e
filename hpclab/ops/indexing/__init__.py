"""What moves elements by index. Its operators belong to the families of lessons 01 and 02."""
