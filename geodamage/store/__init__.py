"""The files that geodamage writes, and how they are written safely. No torch."""
