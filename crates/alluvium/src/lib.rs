//! Delta Lake for DataFusion.
