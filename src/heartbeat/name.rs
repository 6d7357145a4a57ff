//! Handler names, interned so that a dispatch publishes only a number.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;
use std::hash::BuildHasher;
use std::panic::Location;
use std::sync::LazyLock;

use parking_lot::RwLock;

/// How many different names users may give. Past this, a handler is named by its file and line.
const MAX_USER_NAMES: usize = 8192;
/// How many names there may be in all. Those beyond [`MAX_USER_NAMES`] are kept for `file:line`
/// names, whose number the program's size bounds.
const MAX_NAMES: usize = 1 << 15;
/// Longer names are cut to this many bytes.
const MAX_LENGTH: usize = 128;
const CACHE_SIZE: usize = 128;

/// A handler's name, as stall reports give it.
///
/// Making one looks its text up in a table, so code that uses a name often can keep it.
///
/// ```
/// let checkout = loopwatch::HandlerName::new("POST /checkout");
/// assert_eq!(checkout.as_str(), "POST /checkout");
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct HandlerName(u16);

/// What a thread is doing: nothing, a handler, or blocking that was declared expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Activity(pub(super) u16);

struct Table {
    texts: Vec<&'static str>,
    numbers: HashMap<&'static str, HandlerName>,
    user_names: usize,
}

static TABLE: LazyLock<RwLock<Table>> = LazyLock::new(|| {
    let texts = vec!["(idle)", "(event loop)", "(unnamed)", "(other)"];
    RwLock::new(Table { texts, numbers: HashMap::new(), user_names: 0 })
});

thread_local! {
    static BY_TEXT: [Cell<Option<(&'static str, HandlerName)>>; CACHE_SIZE] =
        const { [const { Cell::new(None) }; CACHE_SIZE] };
    static BY_LOCATION: [Cell<(usize, HandlerName)>; CACHE_SIZE] =
        const { [const { Cell::new((0, HandlerName::OTHER)) }; CACHE_SIZE] };
}

impl HandlerName {
    /// The runtime's own work between handlers.
    pub(crate) const LOOP: Self = Self(1);
    /// The work of a thread that does not say where one handler ends and the next begins.
    pub(crate) const UNNAMED: Self = Self(2);
    const OTHER: Self = Self(3);

    /// The name with this text, cut to 128 bytes. Once a process has 8,192 different names, a new
    /// one gives the caller's file and line instead.
    #[track_caller]
    pub fn new(text: &str) -> Self {
        let text = &text[..text.floor_char_boundary(MAX_LENGTH)];
        let index = foldhash::fast::FixedState::default().hash_one(text) as usize % CACHE_SIZE;
        if let Some((cached, name)) = BY_TEXT.with(|cache| cache[index].get())
            && cached == text
        {
            return name;
        }
        let Some((text, name)) = intern(text, true) else { return Self::here() };
        BY_TEXT.with(|cache| cache[index].set(Some((text, name))));
        name
    }

    /// The caller's file and line, as a name.
    #[track_caller]
    #[inline]
    pub fn here() -> Self {
        Self::at(Location::caller())
    }

    #[inline]
    pub(crate) fn at(location: &'static Location<'static>) -> Self {
        let key = std::ptr::from_ref(location).addr();
        let index = key / 8 % CACHE_SIZE;
        match BY_LOCATION.with(|cache| cache[index].get()) {
            (cached, name) if cached == key => name,
            _ => {
                let name = Self::of_location(location);
                BY_LOCATION.with(|cache| cache[index].set((key, name)));
                name
            }
        }
    }

    #[cold]
    fn of_location(location: &Location<'_>) -> Self {
        let text = format!("{}:{}", location.file(), location.line());
        // A long path is cut at the front, since its end identifies the file.
        let text = &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_LENGTH))..];
        intern(text, false).map_or(Self::OTHER, |(_, name)| name)
    }

    /// The name's text.
    pub fn as_str(self) -> &'static str {
        TABLE.read().texts[usize::from(self.0)]
    }

    /// As [`Self::as_str`], unless that would wait for a thread that is adding a name.
    pub(crate) fn try_as_str(self) -> Option<&'static str> {
        TABLE.try_read().map(|table| table.texts[usize::from(self.0)])
    }
}

fn intern(text: &str, is_users: bool) -> Option<(&'static str, HandlerName)> {
    let find = |table: &Table| table.numbers.get_key_value(text).map(|(text, name)| (*text, *name));
    let full = |table: &Table| {
        table.texts.len() == MAX_NAMES || (is_users && table.user_names == MAX_USER_NAMES)
    };
    {
        let table = TABLE.read();
        let found = find(&table);
        if found.is_some() || full(&table) {
            return found;
        }
    }
    let mut table = TABLE.write();
    if find(&table).is_none() && !full(&table) {
        let (text, name) =
            (&*Box::leak(Box::<str>::from(text)), HandlerName(table.texts.len() as u16));
        table.texts.push(text);
        table.numbers.insert(text, name);
        table.user_names += usize::from(is_users);
    }
    find(&table)
}

impl<T: AsRef<str>> From<T> for HandlerName {
    #[track_caller]
    fn from(text: T) -> Self {
        Self::new(text.as_ref())
    }
}

impl fmt::Debug for HandlerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl Activity {
    pub const IDLE: Self = Self(0);
    pub const LOOP: Self = Self::handler(HandlerName::LOOP);
    pub const UNNAMED: Self = Self::handler(HandlerName::UNNAMED);
    const EXPECTED: u16 = 1 << 15;

    #[inline]
    pub const fn handler(name: HandlerName) -> Self {
        Self(name.0)
    }

    pub const fn expected(reason: HandlerName) -> Self {
        Self(reason.0 | Self::EXPECTED)
    }

    #[inline]
    pub fn is_expected(self) -> bool {
        self.0 & Self::EXPECTED != 0
    }

    /// The handler, or the reason why blocking is expected.
    #[inline]
    pub fn name(self) -> HandlerName {
        HandlerName(self.0 & !Self::EXPECTED)
    }
}
