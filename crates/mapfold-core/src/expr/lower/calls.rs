//! Lowers calls of the registry's functions and aggregates.

use sqlparser::ast::{self, Expr as Sql, FunctionArg, FunctionArgExpr, FunctionArgumentClause};
use sqlparser::parser::Parser;

use super::{Context, Lowering, LoweringResult, NULL, derive_output_name, describe_unsupported};
use crate::expr::physical::check_literal_arguments;
use crate::expr::registry::{Definition, Implementation, ParameterKind};
use crate::expr::registry::{describe_unknown_function, find_definition, get_overloads};
use crate::expr::tokens::ExprDialect;
use crate::expr::{Aggregate, AggregateFunction, Expr, Function, Literal, NamedExpr};
use crate::types::Number;

/// The clauses of an aggregate call.
#[derive(Clone, Default)]
struct AggregateModifiers {
    is_distinct: bool,
    order_by: Vec<NamedExpr>,
    filter: Option<Expr>,
}

/// The call that a macro is expanded for.
#[derive(Clone, Copy)]
pub(super) struct MacroScope<'a> {
    arguments: &'a [Expr],
    modifiers: &'a AggregateModifiers,
}

/// The parts of a call's syntax.
#[derive(Default)]
struct CallSyntax<'s> {
    operands: Vec<&'s Sql>,
    is_distinct: bool,
    order_by: Vec<&'s ast::OrderByExpr>,
}

impl<'s> CallSyntax<'s> {
    fn new(name: &str, call: &'s ast::Function) -> LoweringResult<CallSyntax<'s>> {
        let mut syntax = CallSyntax { order_by: call.within_group.iter().collect(), ..CallSyntax::default() };
        let list = match (&call.args, &call.parameters) {
            (ast::FunctionArguments::None, ast::FunctionArguments::None) => return Ok(syntax),
            (ast::FunctionArguments::List(list), ast::FunctionArguments::None) => list,
            _ => return Err(describe_unsupported(call)),
        };
        syntax.is_distinct = matches!(list.duplicate_treatment, Some(ast::DuplicateTreatment::Distinct));
        for argument in &list.args {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(operand)) => syntax.operands.push(operand),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "count" && list.args.len() == 1 => {}
                _ => return Err(describe_unsupported(call)),
            }
        }
        for clause in &list.clauses {
            match clause {
                FunctionArgumentClause::OrderBy(keys) => syntax.order_by.extend(keys),
                FunctionArgumentClause::IgnoreOrRespectNulls(ast::NullTreatment::IgnoreNulls) => {}
                _ => return Err(describe_unsupported(clause)),
            }
        }
        // `percentile_cont(0.5) within group (order by x)` has its value in the `order by`.
        if let ("percentile_cont" | "percentile_disc" | "mode", [key]) = (name, &call.within_group[..]) {
            if matches!(key.options.sort, Some(ast::OrderBySort::Desc)) {
                return Err(format!("{name} needs ascending order").into());
            }
            syntax.operands.insert(0, &key.expr);
            syntax.order_by.clear();
        }
        Ok(syntax)
    }
}

impl Lowering<'_> {
    /// Lowers `call`. If `is_window` is set, an aggregate's arguments may contain aggregates.
    pub(super) fn lower_call(&mut self, call: &ast::Function, is_window: bool) -> LoweringResult {
        let name = call.name.to_string().replace(['"', '`'], "").to_lowercase();
        let syntax = CallSyntax::new(&name, call)?;
        let is_macro = matches!(self.context, Context::Macro(_));
        if !is_macro && get_overloads(&name).iter().all(|definition| definition.is_internal()) {
            return Err(describe_unknown_function(&name).into());
        }
        let definition = find_definition(&name, syntax.operands.len())?;
        if definition.is_aggregate() {
            let filter = call.filter.as_deref();
            let takes_fraction = definition.iter_parameters().nth(1) == Some("=fraction") && !is_window;
            let fractions = syntax.operands.get(1).filter(|_| takes_fraction).and_then(|sql| list_elements(sql));
            return match fractions {
                Some(fractions) => self.lower_quantile_list(&name, definition, syntax, filter, fractions),
                None => self.lower_aggregate(&name, definition, &syntax, filter, is_window || is_macro),
            };
        }
        if syntax.is_distinct || !syntax.order_by.is_empty() || call.filter.is_some() {
            let clauses = "`distinct`, `order by` or `filter`";
            return Err(format!("{name} is not an aggregate, so it does not accept {clauses}").into());
        }
        if definition.get_parameter_kind(0) != ParameterKind::Number && name != "hex" {
            self.check_column_number_argument(&name, &syntax.operands)?;
        }
        let arguments = self.lower_all(syntax.operands)?;
        self.create_call(&name, arguments)
    }

    /// Fails if the only operand is an integer that was probably meant as a column number.
    pub(super) fn check_column_number_argument(&self, name: &str, operands: &[&Sql]) -> LoweringResult<()> {
        let [operand] = operands else { return Ok(()) };
        match self.as_column_digits(operand).filter(|&digits| digits.len() <= 3 && digits != "0") {
            Some(digits) => {
                Err(format!("{name}({digits}) is a constant; to refer to the column, write {name}(c{digits})").into())
            }
            None => Ok(()),
        }
    }

    /// Returns the expression for a call of the scalar function `name`.
    pub(super) fn create_call(&mut self, name: &str, arguments: Vec<Expr>) -> LoweringResult {
        self.apply_definition(name, find_definition(name, arguments.len())?, arguments, &AggregateModifiers::default())
    }

    fn apply_definition(
        &mut self,
        name: &str,
        definition: &Definition,
        arguments: Vec<Expr>,
        modifiers: &AggregateModifiers,
    ) -> LoweringResult {
        definition.check_literals(name, &arguments)?;
        let expr = match &definition.implementation {
            Implementation::Builtin(function) => Expr::Call(*function, arguments),
            Implementation::Scalar(..) | Implementation::Compiled(..) => {
                Expr::Call(Function::from_kernel_name(definition.get_name()), arguments)
            }
            Implementation::Rewrite(rewrite) => {
                let rewritten = rewrite(arguments)?;
                self.duplicate(&rewritten)?
            }
            Implementation::Macro(source) | Implementation::AggregateMacro(source) => {
                return self.expand_macro(source, MacroScope { arguments: &arguments, modifiers });
            }
            Implementation::Aggregate(function) => return create_aggregate(function, arguments, modifiers),
        };
        if let Expr::Call(function, arguments) = &expr {
            check_literal_arguments(*function, arguments)?;
        }
        Ok(expr)
    }

    fn expand_macro(&mut self, source: &str, scope: MacroScope) -> LoweringResult {
        let parsed = Parser::new(&ExprDialect).try_with_sql(source).and_then(|mut parser| parser.parse_expr());
        // The root of the expansion replaces the current node.
        let (depth, node_count) = (self.depth.saturating_sub(1), self.node_count);
        let mut lowering = Lowering { context: Context::Macro(scope), depth, node_count };
        let expanded = lowering.lower_expr(&parsed.map_err(|error| error.to_string())?);
        self.node_count = lowering.node_count;
        expanded
    }

    /// Returns the argument that `value` stands for, if it is a parameter of a macro.
    pub(super) fn lower_macro_parameter(&mut self, value: &ast::Value) -> Option<LoweringResult> {
        let (&Context::Macro(scope), ast::Value::Placeholder(name)) = (&self.context, value) else { return None };
        let argument = scope.arguments.get(name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)?)?;
        Some(self.duplicate(argument))
    }

    fn lower_aggregate(
        &mut self,
        name: &str,
        definition: &Definition,
        syntax: &CallSyntax,
        filter: Option<&Sql>,
        allows_nesting: bool,
    ) -> LoweringResult {
        let mut arguments = Vec::new();
        for (index, operand) in syntax.operands.iter().enumerate() {
            let is_value = definition.get_parameter_kind(index) != ParameterKind::Literal;
            arguments.push(if is_value { self.lower_column_or_expr(operand)? } else { self.lower_expr(operand)? });
        }
        match (&syntax.operands[..], &arguments[..]) {
            ([], _) if syntax.is_distinct => return Err("count(distinct …) needs a column".into()),
            _ if name != "count" || syntax.is_distinct => {}
            ([operand], _) if self.as_column_digits(operand) == Some("1") => {
                return Err("count(1) is ambiguous; write count() for rows, or count(c1) for column 1".into());
            }
            (_, [Expr::Literal(Literal::Number(_))]) => arguments.clear(),
            _ => {}
        }
        let mut modifiers = match self.context {
            Context::Macro(scope) => scope.modifiers.clone(),
            _ => AggregateModifiers::default(),
        };
        if modifiers.is_distinct && arguments.len() > 1 && definition.get_parameter_kind(1) == ParameterKind::Number {
            return Err("an aggregate of two numbers does not accept `distinct`".into());
        }
        modifiers.is_distinct |= syntax.is_distinct;
        modifiers.filter = filter.map(|filter| self.lower_expr(filter)).transpose()?.or(modifiers.filter);
        let own_keys = syntax.order_by.iter().map(|key| self.lower_sort_key(key)).collect::<Result<Vec<_>, _>>()?;
        modifiers.order_by.splice(0..0, own_keys.concat());
        let mut inputs =
            arguments.iter().chain(&modifiers.filter).chain(modifiers.order_by.iter().map(|key| &key.expr));
        if !allows_nesting && inputs.any(Expr::has_aggregate) {
            let remedy = match self.context {
                Context::Option => "pipe one `group` into a second",
                _ => "compute the inner one in a subquery",
            };
            return Err(format!("aggregates cannot be nested; {remedy}").into());
        }
        self.apply_definition(name, definition, arguments, &modifiers)
    }

    /// Lowers a quantile of several `fractions` to a list of quantiles, which is null for a group with no values.
    fn lower_quantile_list<'s>(
        &mut self,
        name: &str,
        definition: &Definition,
        mut syntax: CallSyntax<'s>,
        filter: Option<&Sql>,
        fractions: Vec<&'s Sql>,
    ) -> LoweringResult {
        let mut quantiles = Vec::new();
        for fraction in fractions {
            syntax.operands[1] = fraction;
            quantiles.push(self.lower_aggregate(name, definition, &syntax, filter, false)?);
        }
        let is_null = Expr::call(Function::IsNull, [self.duplicate(&quantiles[0])?]);
        Ok(Expr::call(Function::Case, [is_null, NULL, self.create_call("list_value", quantiles)?]))
    }

    /// Lowers one key of an aggregate's `order by`. Nulls sort last, so `nulls first` needs a key of its own.
    fn lower_sort_key(&mut self, key: &ast::OrderByExpr) -> LoweringResult<Vec<NamedExpr>> {
        if matches!(key.options.sort, Some(ast::OrderBySort::Using(_))) {
            return Err(describe_unsupported(key));
        }
        let create_key = |expr: Expr, descending| NamedExpr {
            name: derive_output_name(&expr, &expr.format_label()),
            has_alias: false,
            expr,
            descending,
        };
        let (expr, mut keys) = (self.lower_column_or_expr(&key.expr)?, Vec::new());
        if key.options.nulls_first == Some(true) {
            keys.push(create_key(Expr::call(Function::IsNull, [self.duplicate(&expr)?]), true));
        }
        keys.push(create_key(expr, matches!(key.options.sort, Some(ast::OrderBySort::Desc))));
        Ok(keys)
    }
}

/// Returns the elements of `[a, b]` or `array(a, b)`, if `sql` is such a list and is not empty.
fn list_elements(sql: &Sql) -> Option<Vec<&Sql>> {
    let elements = match sql {
        Sql::Array(array) => array.elem.iter().collect(),
        Sql::Function(call) if call.name.to_string().eq_ignore_ascii_case("array") => {
            CallSyntax::new("array", call).ok()?.operands
        }
        _ => Vec::new(),
    };
    Some(elements).filter(|elements| !elements.is_empty())
}

fn create_aggregate(
    function: &AggregateFunction,
    arguments: Vec<Expr>,
    modifiers: &AggregateModifiers,
) -> LoweringResult {
    use AggregateFunction::{DiscreteQuantile, First, Last, List, Mode, Quantile};
    let is_fraction = |q: &Number| q.compare(&Number::Small(0, 0)).is_ge() && q.compare(&Number::Small(1, 0)).is_le();
    let function = match arguments.get(1) {
        None => function.clone(),
        Some(Expr::Literal(Literal::Number(fraction))) if is_fraction(fraction) => match function {
            DiscreteQuantile(_) => DiscreteQuantile(fraction.clone()),
            _ => Quantile(fraction.clone()),
        },
        Some(_) => return Err("a quantile's fraction is a number from 0 to 1, such as 0.95".into()),
    };
    if !modifiers.order_by.is_empty() && !matches!(function, First | Last | List) {
        return Err(
            "`order by` is allowed only in aggregates that depend on order, such as list, first and last".into()
        );
    }
    if modifiers.is_distinct && function == Mode {
        return Err("mode does not accept `distinct`".into());
    }
    let mut argument = arguments.into_iter().next();
    if let Some(filter) = &modifiers.filter {
        let compares_by_bytes = argument.as_ref().is_some_and(Expr::is_text);
        let value = argument.unwrap_or(Expr::Literal(Literal::Bool(true)));
        let filtered = Expr::call(Function::Case, [filter.clone(), value, NULL]);
        argument = Some(if compares_by_bytes { Expr::call(Function::Text, [filtered]) } else { filtered });
    }
    let (distinct, order_by) = (modifiers.is_distinct, modifiers.order_by.clone());
    Ok(Expr::Aggregate(Box::new(Aggregate { function, argument, distinct, order_by, keeps_text: false })))
}
