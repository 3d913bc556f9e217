//! Runs Alluvium's sqllogictest files.
