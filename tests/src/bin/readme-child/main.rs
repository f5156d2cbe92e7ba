//! The README's first example, word for word. Only its `println!` is replaced.

/// Prints to standard error, and then waits for standard input to end. So a test can cut the power
/// while the handler runs, before the example's shutdown syncs.
macro_rules! println {
    ($($text:tt)*) => {{
        eprintln!($($text)*);
        std::io::stdin().lines().for_each(drop);
    }};
}

include!("example.rs");
