use std::ops::{Deref, DerefMut};

/// Overwrites secrets. [`Zeroize`](zeroize::Zeroize) does that a byte at a time, which takes longer
/// than making them did.
#[inline]
pub fn wipe<T: Copy + Default>(secrets: &mut [T]) {
    secrets.fill(T::default());
    zeroize::optimization_barrier(secrets);
}

/// Room for secrets that are made in bulk. It is [wiped](wipe) on drop.
#[derive(Clone, Default)]
pub struct Scratch<T: Copy + Default>(pub Vec<T>);

impl<T: Copy + Default> Scratch<T> {
    /// A buffer of `len` zeros.
    pub fn zeros(len: usize) -> Self {
        Self(vec![T::default(); len])
    }
}

impl<T: Copy + Default> Deref for Scratch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Copy + Default> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T: Copy + Default> Drop for Scratch<T> {
    fn drop(&mut self) {
        wipe(&mut self.0);
    }
}
