//! Structs.

use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use crate::columns::output::structs;
use crate::functions::{Call, Function, MANY, scalar};
use crate::types::{is_string, nested_type, struct_of};

pub(super) const FUNCTIONS: &[Function] = &[
    scalar(&["struct"], 1..=MANY, |call| {
        let name = |index: usize| call.arg_names.get(index).cloned().flatten();
        let names = (0..call.args.len()).map(|i| name(i).unwrap_or(format!("col{}", i + 1)));
        let names: Vec<_> = names.collect();
        build(call, &names)
    }),
    scalar(&["named_struct"], 2..=MANY, |call| {
        if call.args.len() % 2 == 1 {
            return Err(call.wrong_count("an even number of"));
        }
        let names = (0..call.args.len()).step_by(2).map(|index| {
            if !is_string(&call.args[index].data_type) {
                return Err(call.wrong_type(index, "a field's name"));
            }
            call.constant_text(index)
        });
        let names = names.collect::<Result<Vec<_>>>()?;
        let values: Vec<_> = call.args.iter().skip(1).step_by(2).cloned().collect();
        build(call.step("struct", values), &names)
    }),
];

fn build(mut call: Call, names: &[String]) -> Result<Expr> {
    for index in 0..call.args.len() {
        let layout = nested_type(&call.args[index].data_type);
        call = call.convert_at(index, &layout)?;
    }
    let types = call.args.iter().map(|arg| &arg.data_type);
    let result = struct_of(names.iter().map(String::as_str).zip(types));
    call.returns(result, |input| {
        structs(input.all_expanded()?, None, input.rows, input.result)
    })
}
