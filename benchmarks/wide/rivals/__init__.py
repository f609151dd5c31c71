"""The same jobs in other systems. Each Python rival takes the data and the particles, and gives a job to time."""
