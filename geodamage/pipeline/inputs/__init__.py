"""What several commands take: batches of images, pairs, boundaries and damage files."""
