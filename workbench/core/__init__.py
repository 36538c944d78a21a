"""What every part needs: child processes, jobs, progress, profiles, the step log, archives and safe writing."""
