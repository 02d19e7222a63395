//! Places: variables, fields, checked elements and subslices, and reading and writing them.

use super::value::{Memory, Origin, Place, Value};
use super::variables::VariableId;
use super::{LowerResult, Lowerer, Stop};
use crate::hir::{ExprId, ExprKind, LocalId, Range};
use crate::ir::{Details, Operand, Space};
use crate::scalar::{Arithmetic, Comparison, Scalar};
use crate::ty::Type;

const OUT_OF_BOUNDS: &str = "index out of bounds";

impl Lowerer<'_, '_> {
    /// The place that an expression names, or a temporary that holds its value.
    pub(super) fn place(&mut self, id: ExprId, mutable: bool) -> LowerResult<Place> {
        self.at(id, |this, expr| match &expr.kind {
            ExprKind::Local(local) => this.local(*local),
            ExprKind::Deref(reference) => this.referent(*reference),
            ExprKind::Field(base, position) => {
                let base = this.place(*base, mutable)?;
                this.part(&base, *position)
            }
            ExprKind::Index {
                base,
                index,
                checked,
            } => {
                let (base, index) = this.indexed(*base, *index, *checked, mutable)?;
                this.element(&base, index)
            }
            ExprKind::Subslice {
                base,
                range,
                checked,
            } => {
                let base = this.place(*base, mutable)?;
                this.subslice(base, range, *checked)
            }
            _ => {
                let value = this.expr(id)?;
                if mutable || !value.is_constant() {
                    return this.declare(this.origin(id), &expr.ty, value);
                }
                let constant = Place::Constant(value, expr.ty.clone());
                if this.plan.has_uniform_references() && expr.ty.layout().is_some() {
                    return this.in_memory(&constant).map(Place::Memory);
                }
                Ok(constant)
            }
        })
    }

    /// Evaluates both sides of `base[index]`.
    pub(super) fn indexed(
        &mut self,
        base: ExprId,
        index: ExprId,
        checked: bool,
        mutable: bool,
    ) -> LowerResult<(Place, Operand)> {
        let base = self.place(base, mutable)?;
        let index = self.scalar(index)?;
        if checked {
            let len = self.len(&base)?;
            let in_bounds = self.compare_index(Comparison::Lt, index, len)?;
            self.check_index(in_bounds, OUT_OF_BOUNDS, index, len)?;
        }
        Ok((base, index))
    }

    pub(super) fn local(&self, local: LocalId) -> LowerResult<Place> {
        let place = self.frame.locals.get(local).cloned();
        place.ok_or_else(|| self.ill_typed())
    }

    fn referent(&mut self, reference: ExprId) -> LowerResult<Place> {
        match self.expr(reference)? {
            Value::Ref(place) => Ok((*place).clone()),
            _ => Err(self.ill_typed()),
        }
    }

    /// Makes a variable or a temporary.
    pub(super) fn declare(
        &mut self,
        origin: Origin,
        ty: &Type,
        value: Value,
    ) -> LowerResult<Place> {
        if self.plan.is_in_memory(origin) {
            let memory = self.allocate(origin, Space::Local, ty)?;
            self.store(&memory, &value)?;
            return Ok(Place::Memory(memory));
        }
        let id = self.variables.declare(origin, value);
        Ok(Place::Variable(id, Vec::new()))
    }

    /// The contents of a place that is not in memory.
    pub(super) fn peek(&mut self, place: &Place) -> LowerResult<Option<Value>> {
        let value = match place {
            Place::Memory(_) => return Ok(None),
            Place::Constant(value, _) => Some(value),
            Place::Variable(id, path) => {
                self.check_alive(id)?;
                path.iter()
                    .try_fold(&self.variables[id.slot], |value, &position| {
                        value.part(position)
                    })
            }
        };
        value.cloned().map(Some).ok_or_else(|| self.ill_typed())
    }

    /// A temporary can outlive the block that made it, as in `let r = { &mut [0; 4] }`.
    fn check_alive(&mut self, id: &VariableId) -> LowerResult<()> {
        if self.variables.is_alive(id) {
            Ok(())
        } else {
            Err(self.spill(id))
        }
    }

    fn spill(&mut self, id: &VariableId) -> Stop {
        if self.plan.put_in_memory(id.origin) {
            Stop::Restart
        } else {
            self.ill_typed()
        }
    }

    pub(super) fn read(&mut self, place: &Place) -> LowerResult {
        match place {
            Place::Memory(memory) => self.load(memory),
            _ => self.peek(place)?.ok_or_else(|| self.ill_typed()),
        }
    }

    pub(super) fn write(&mut self, place: &Place, value: Value) -> LowerResult<()> {
        match place {
            Place::Memory(memory) => self.store(memory, &value),
            Place::Constant(..) => Err(self.ill_typed()),
            Place::Variable(id, path) => {
                self.check_alive(id)?;
                let whole = &mut self.variables[id.slot];
                let part = path
                    .iter()
                    .try_fold(whole, |value, &position| value.part_mut(position));
                part.map(|part| *part = value)
                    .ok_or_else(|| self.ill_typed())
            }
        }
    }

    /// Gives a place an address.
    pub(super) fn in_memory(&mut self, place: &Place) -> LowerResult<Memory> {
        match place {
            Place::Memory(memory) => Ok(memory.clone()),
            Place::Constant(value, ty) => self.table(value, ty),
            Place::Variable(id, _) => Err(self.spill(id)),
        }
    }

    pub(super) fn len(&mut self, place: &Place) -> LowerResult<Operand> {
        match (place, self.peek(place)?) {
            (Place::Memory(Memory { len: Some(len), .. }), _) => Ok(*len),
            (_, Some(Value::Aggregate(parts))) => Ok(Operand::usize(parts.len() as u64)),
            _ => Err(self.ill_typed()),
        }
    }

    /// A field, or an array's element.
    pub(super) fn part(&mut self, place: &Place, position: usize) -> LowerResult<Place> {
        match place {
            Place::Memory(memory) => self.part_in_memory(memory, position).map(Place::Memory),
            Place::Variable(id, path) => Ok(Place::Variable(
                *id,
                [path.as_slice(), &[position]].concat(),
            )),
            Place::Constant(value, ty) => {
                let (value, ty) = value
                    .part(position)
                    .zip(ty.part(position))
                    .ok_or_else(|| self.ill_typed())?;
                Ok(Place::Constant(value.clone(), ty.clone()))
            }
        }
    }

    /// The element at an index that is in bounds.
    pub(super) fn element(&mut self, place: &Place, index: Operand) -> LowerResult<Place> {
        if let Some(position) = index.constant()
            && self
                .len(place)?
                .constant()
                .is_some_and(|len| position < len)
        {
            self.register_indexings += usize::from(matches!(place, Place::Variable(..)));
            return self.part(place, position as usize);
        }
        let memory = self.in_memory(place)?;
        let address = self.element_address(&memory, index)?;
        Ok(Place::Memory(Memory::new(
            memory.space,
            address,
            &memory.ty,
        )))
    }

    fn subslice(&mut self, base: Place, range: &Range, checked: bool) -> LowerResult<Place> {
        let [start, end] = self.bounds(range)?;
        if start.is_none() && end.is_none() {
            return Ok(base);
        }
        let start = start.unwrap_or(Operand::usize(0));
        let len = self.len(&base)?;
        if checked && let Some(end) = end {
            let op = if range.inclusive {
                Comparison::Lt
            } else {
                Comparison::Le
            };
            let in_bounds = self.compare_index(op, end, len)?;
            self.check_index(in_bounds, "range end out of bounds", end, len)?;
        }
        let end = end.map_or(len, |end| self.builder.cast(end, Scalar::Usize));
        let end = self
            .builder
            .with_constant(Arithmetic::Add, end, u8::from(range.inclusive));
        if checked {
            let in_order = self.compare_index(Comparison::Le, start, end)?;
            let message = "range starts after its end";
            self.check_showing(in_order, message, Details::Range, &[start, end])?;
        }
        self.between(&base, start, end)
    }

    /// The elements of a range that is in bounds. `end` is a `usize`.
    pub(super) fn between(
        &mut self,
        base: &Place,
        start: Operand,
        end: Operand,
    ) -> LowerResult<Place> {
        let memory = self.in_memory(base)?;
        let len = self.len(base)?;
        let address = self.element_address(&memory, start)?;
        let start = self.builder.cast(start, Scalar::Usize);
        let new_len = self.builder.arithmetic(Arithmetic::Sub, end, start);
        let new_len = self.builder.at_most(new_len, self.builder.max(len));
        Ok(Place::Memory(Memory {
            address,
            len: Some(new_len),
            ..memory
        }))
    }

    /// Compares an index of any integer type with a `usize`. A negative one counts as huge.
    fn compare_index(
        &mut self,
        op: Comparison,
        index: Operand,
        limit: Operand,
    ) -> LowerResult<Operand> {
        if !index.ty().is_integer() {
            return Err(self.ill_typed());
        }
        let fits_a_word = index.ty().bytes() < 8 && self.builder.max(limit) <= Scalar::I32.max();
        let ty = if fits_a_word {
            Scalar::U32
        } else {
            Scalar::Usize
        };
        let index = self.builder.cast(index, ty);
        let limit = self.builder.cast(limit, ty);
        Ok(self.builder.compare(op, index, limit))
    }
}
