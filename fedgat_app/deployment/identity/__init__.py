"""Who is who: keys, certificates, homes, and the build that a bank approves."""
