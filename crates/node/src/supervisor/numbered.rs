//! Enums that pass through the kernel as numbers.

/// Declares the enum with `from_number`, which undoes `as`, and can lack no variant.
macro_rules! numbered {
    ($(#[$about:meta])* pub enum $name:ident { $($(#[$note:meta])* $variant:ident,)* }) => {
        $(#[$about])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name {
            $($(#[$note])* $variant,)*
        }

        impl $name {
            fn from_number(number: usize) -> Option<Self> {
                [$(Self::$variant),*].get(number).copied()
            }
        }
    };
}
pub(super) use numbered;
