"""The saved folder, the model's file, and the migration of earlier formats."""
