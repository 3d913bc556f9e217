//! The one path by which rows become data files.
