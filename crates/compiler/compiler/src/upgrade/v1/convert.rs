//! Declares a type of an earlier format together with its conversion.

/// Turns a value of an earlier format into today's type for it.
pub trait Convert {
    type Today;

    fn convert(self) -> Self::Today;
}

/// Declares a stored struct or enum whose fields and variants today's type has under the same names.
/// Once that type changes, this stops compiling, and the conversion must be written out.
macro_rules! stored {
    (struct $name:ident => $today:ty { $($field:ident: $kind:ty),* $(,)? }) => {
        #[derive(Serialize, Deserialize)]
        pub struct $name { $(pub $field: $kind),* }

        impl Convert for $name {
            type Today = $today;

            fn convert(self) -> $today {
                type Today = $today;
                Today { $($field: self.$field.convert()),* }
            }
        }
    };
    (enum $name:ident => $today:ty { $(
        $variant:ident $(($($item:ident: $item_kind:ty),*))? $({ $($field:ident: $kind:ty),* })?
    ),* $(,)? }) => {
        #[derive(Serialize, Deserialize)]
        pub enum $name { $($variant $(($($item_kind),*))? $({ $($field: $kind),* })?),* }

        impl Convert for $name {
            type Today = $today;

            fn convert(self) -> $today {
                type Today = $today;
                match self {$(
                    Self::$variant $(($($item),*))? $({ $($field),* })? => {
                        Today::$variant $(($($item.convert()),*))? $({ $($field: $field.convert()),* })?
                    }
                )*}
            }
        }
    };
}
pub(super) use stored;

macro_rules! unchanged {
    ($($kind:ty),*) => {$(
        impl Convert for $kind {
            type Today = Self;

            fn convert(self) -> Self {
                self
            }
        }
    )*};
}

unchanged!(bool, u8, u16, u32, u64, usize, i64, String);

impl<T: Convert> Convert for Vec<T> {
    type Today = Vec<T::Today>;

    fn convert(self) -> Self::Today {
        self.into_iter().map(T::convert).collect()
    }
}

impl<T: Convert> Convert for Option<T> {
    type Today = Option<T::Today>;

    fn convert(self) -> Self::Today {
        self.map(T::convert)
    }
}

impl<A: Convert, B: Convert> Convert for (A, B) {
    type Today = (A::Today, B::Today);

    fn convert(self) -> Self::Today {
        (self.0.convert(), self.1.convert())
    }
}
