//! The namespaces and classes of a text, and what each declares under each name.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::angles::angle_end;
use super::code::Code;
use super::syntax::Path;
use super::word::*;

pub type ScopeId = usize;
pub type EntityId = usize;
pub type DeclarationId = usize;
pub type Scopes = SmallVec<[ScopeId; 4]>;

pub const GLOBAL: ScopeId = 0;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub struct Is: u8 {
        /// Or an enum.
        const CLASS = 1;
        const ALIAS = 1 << 1;
        const FUNCTION = 1 << 2;
        const VALUE = 1 << 3;
        const NAMESPACE = 1 << 4;
        /// What a using-declaration brings, or what was not understood.
        const ANYTHING = Self::ALIAS.bits() | Self::FUNCTION.bits() | Self::VALUE.bits();
    }
}

/// An inline or unnamed namespace is one with its parent, and a class template with its specialisations.
#[derive(Default)]
pub struct Scope {
    pub parent: ScopeId,
    pub is_class: bool,
    /// A class's own, if it has a name.
    pub entity: Option<EntityId>,
    /// The namespaces that its using-directives name.
    pub uses: Vec<ScopeId>,
    pub has_bases: bool,
    pub definitions: Vec<DeclarationId>,
    pub entities: Vec<EntityId>,
}

/// All that one scope declares under one name. A lookup finds all of it or none.
pub struct Entity {
    pub scope: ScopeId,
    pub name: Word,
    pub is: Is,
    /// The token where it is first declared.
    pub first: usize,
    pub declarations: SmallVec<[DeclarationId; 2]>,
    /// The scopes that its name leads into.
    pub inner: Scopes,
    /// The class that it stands for or instantiates, if its one declaration is a using-declaration or an alias.
    pub stands_for: Option<EntityId>,
}

pub struct Names {
    pub scopes: Vec<Scope>,
    pub entities: Vec<Entity>,
    by_scope: FxHashMap<(u32, Word), u32>,
    /// By name.
    pub in_namespaces: Vec<SmallVec<[EntityId; 2]>>,
    pub in_classes: Vec<SmallVec<[EntityId; 2]>>,
}

impl Names {
    pub fn new(code: &Code) -> Self {
        let by_name = || vec![SmallVec::new(); code.count_words()];
        let (scopes, by_scope) = (vec![Scope::default()], FxHashMap::default());
        Self { scopes, entities: Vec::new(), by_scope, in_namespaces: by_name(), in_classes: by_name() }
    }

    pub fn get(&self, scope: ScopeId, name: Word) -> Option<EntityId> {
        self.by_scope.get(&(scope as u32, name)).map(|entity| *entity as usize)
    }

    pub fn declare(&mut self, scope: ScopeId, name: Word, is: Is, first: usize) -> EntityId {
        let new = self.entities.len();
        let id = *self.by_scope.entry((scope as u32, name)).or_insert(new as u32) as usize;
        if id == new {
            let (declarations, inner) = Default::default();
            self.entities.push(Entity { scope, name, is, first, declarations, inner, stands_for: None });
            self.scopes[scope].entities.push(id);
            let by_name = if self.scopes[scope].is_class { &mut self.in_classes } else { &mut self.in_namespaces };
            by_name[name.index()].push(id);
        }
        self.entities[id].is |= is;
        self.entities[id].stands_for = None;
        id
    }

    pub fn add_scope(&mut self, parent: ScopeId, is_class: bool, entity: Option<EntityId>) -> ScopeId {
        self.scopes.push(Scope { parent, is_class, entity, ..Scope::default() });
        self.scopes.len() - 1
    }

    /// From the scope itself to the global one.
    pub fn enclosing(&self, scope: ScopeId) -> impl Iterator<Item = ScopeId> {
        std::iter::successors(Some(scope), |scope| (*scope != GLOBAL).then(|| self.scopes[*scope].parent))
    }

    pub fn namespace_of(&self, scope: ScopeId) -> ScopeId {
        self.enclosing(scope).find(|one| !self.scopes[*one].is_class).unwrap_or(GLOBAL)
    }

    /// These, and all that using-directives lead to from them.
    pub fn with_used(&self, scopes: impl IntoIterator<Item = ScopeId>) -> Scopes {
        let (mut all, mut next) = (Scopes::from_iter(scopes), 0);
        while let Some(scope) = all.get(next) {
            for used in &self.scopes[*scope].uses {
                if !all.contains(used) {
                    all.push(*used);
                }
            }
            next += 1;
        }
        all
    }

    /// The namespaces in which an unqualified name may be found.
    pub fn visible(&self, scope: ScopeId) -> Scopes {
        self.with_used(self.enclosing(self.namespace_of(scope)))
    }

    /// Every namespace that this name may stand for in those scopes.
    pub fn namespaces_named(&self, name: Word, scopes: &[ScopeId]) -> Scopes {
        let all = self.in_namespaces[name.index()].iter().map(|entity| &self.entities[*entity]);
        let named = all.filter(|entity| entity.is.contains(Is::NAMESPACE) && scopes.contains(&entity.scope));
        named.flat_map(|entity| &entity.inner).copied().filter(|inner| !self.scopes[*inner].is_class).collect()
    }

    /// The same for the path that starts at a token, with the place after it.
    pub fn namespaces_at(&self, code: &Code, mut at: usize, visible: &[ScopeId]) -> (Scopes, usize) {
        let mut found = match code.words[at] {
            SCOPE => Scopes::from_elem(GLOBAL, 1),
            name => {
                at += 1;
                self.namespaces_named(name, visible)
            }
        };
        while code.words[at] == SCOPE && code.words[at + 1].is_name() {
            found = self.namespaces_named(code.words[at + 1], &self.with_used(found));
            at += 2;
        }
        (found, at)
    }

    /// What an unqualified name means by the declarations so far. `None` on any doubt.
    fn find(&self, scopes: impl Iterator<Item = ScopeId>, name: Word, wanted: Is) -> Option<EntityId> {
        let get = |scope| self.get(scope, name).filter(|entity| self.entities[*entity].is.intersects(wanted));
        let mut found = None;
        for scope in scopes {
            let own = get(scope);
            let others = if own.is_some() { Scopes::new() } else { self.with_used([scope]) };
            for entity in own.into_iter().chain(others.into_iter().filter_map(get)) {
                let entity = self.entities[entity].stands_for.unwrap_or(entity);
                if found.replace(entity).is_some_and(|other| other != entity) {
                    return None;
                }
            }
            if own.is_some() {
                break;
            }
            if self.scopes[scope].has_bases || self.scopes[scope].definitions.len() > 1 {
                return None;
            }
        }
        found
    }

    /// The scope that the names before a path's last one lead into. `None` on any doubt.
    pub fn qualifier(&self, code: &Code, path: &Path, from: ScopeId) -> Option<ScopeId> {
        let (words, mut at) = (&code.words, path.tokens.start);
        let mut scope = (words[at] == SCOPE).then_some(GLOBAL);
        at += usize::from(scope.is_some());
        while at + usize::from(words[at] == TEMPLATE) < path.last {
            at += usize::from(words[at] == TEMPLATE);
            let wanted = Is::CLASS | Is::ALIAS | Is::NAMESPACE;
            let entity = &self.entities[match scope {
                Some(scope) => self.find([scope].into_iter(), words[at], wanted),
                None => self.find(self.enclosing(from), words[at], wanted),
            }?];
            let ([inner], false) = (entity.inner.as_slice(), entity.is.contains(Is::ALIAS)) else { return None };
            scope = Some(*inner);
            at = 2 + if words[at + 1] == LESS { angle_end(code, at + 1)? } else { at };
        }
        scope
    }

    /// What a path means by the declarations so far. `None` on any doubt.
    pub fn resolve(&self, code: &Code, path: &Path, from: ScopeId) -> Option<EntityId> {
        let name = Some(code.words[path.last]).filter(|word| word.is_name())?;
        match path.is_qualified() {
            true => self.find([self.qualifier(code, path, from)?].into_iter(), name, Is::all()),
            false => self.find(self.enclosing(from), name, Is::all()),
        }
    }

    /// The same, for a class or an enum that a namespace holds.
    pub fn resolve_class(&self, code: &Code, path: &Path, from: ScopeId) -> Option<EntityId> {
        let is_class = |entity: &Entity| entity.is == Is::CLASS && !self.scopes[entity.scope].is_class;
        self.resolve(code, path, from).filter(|entity| is_class(&self.entities[*entity]))
    }
}
