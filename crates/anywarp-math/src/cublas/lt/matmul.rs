//! `D = epilogue(alpha * op(A) * op(B) + beta * C)`, and the search for an algorithm.

use std::ffi::{CStr, c_int};

use anywarp_sys::{DevicePtr, Stream};

use super::descriptor::{Layout, Matmul, Preference, given};
use super::epilogue::Epilogue;
use crate::cublas::argument::{Argument, Operation, data_type, size};
use crate::cublas::call::{Call, Scalar, host_scale};
use crate::cublas::export::export;
use crate::cublas::gemm::require_pointers;
use crate::cublas::handle::Settings;
use crate::cublas::precision::Compute;
use crate::cublas::{Code, Error, Out, Result, Status, ensure, put};
use crate::handles::Handle;
use crate::linear::{DataType, Operand, Product, Scale, with_number};

const ROW_MAJOR: u32 = 1;
const FULL_MATRIX: u32 = 2;
const ALPHA_VECTOR_BETA_ZERO: u32 = 3;
const LAST_POINTER_MODE: u32 = 4;

/// A product whose descriptors agree with each other.
struct Problem {
    /// `op(A)`, `op(B)`, `C` and `D`.
    matrices: [Operand; 4],
    scale_type: DataType,
    count: i32,
    epilogue: Epilogue,
}

/// `cublasLtMatmulHeuristicResult_t`. All zeros but for `waves` mean a usable algorithm.
#[repr(C)]
#[derive(Default)]
struct Heuristic {
    algorithm: [u64; 8],
    workspace_bytes: usize,
    status: u32,
    waves: f32,
    reserved: [c_int; 4],
}

impl Problem {
    fn new(
        matmul: &Matmul,
        layouts: [Option<&Layout>; 4],
        pointers: [DevicePtr; 4],
    ) -> Result<Self> {
        let [a, b, c, d] = layouts;
        // With no `C`, the header lets its layout be null.
        let layouts = [given(a)?, given(b)?, given(c.or(d))?, given(d)?];
        let count = layouts[3].batch_count;
        ensure!(
            layouts.iter().all(|layout| layout.batch_count == count),
            "the matrices have different batch counts; to share one, give it a stride of 0"
        );
        let names = [c"A", c"B", c"C", c"D"];
        let matrix = |index: usize| layouts[index].matrix(names[index], pointers[index]);
        let [a, b, c, d] = [matrix(0)?, matrix(1)?, matrix(2)?, matrix(3)?];

        ensure!(
            layouts[2].order == layouts[3].order,
            "C and D have different orders"
        );
        ensure!(
            a.0.data_type == b.0.data_type,
            "A and B have different types"
        );
        let scale_type = Compute::exactly(matmul.compute_type)?.scale_type([a.0, b.0, d.0])?;
        ensure!(
            c.0.data_type == d.0.data_type,
            "C and D have different types"
        );
        ensure!(
            matmul.scale_type == scale_type as Code,
            "these types need the scale type {scale_type:?}"
        );
        let mode = matmul.pointer_mode;
        ensure!(
            mode <= LAST_POINTER_MODE,
            "{mode} is no cublasLtPointerMode_t"
        );
        if mode == ALPHA_VECTOR_BETA_ZERO && a.0.data_type == DataType::R32F {
            return Err(Error::Unsupported(
                "a vector of alphas and no beta with 32-bit floats".into(),
            ));
        }
        if matmul.on_c != 0 || matmul.fill_mode != FULL_MATRIX {
            return Err(Error::Unsupported("a transposed or triangular C".into()));
        }
        ensure!(
            matmul.scales_of_narrow_floats().iter().all(|&it| it == 0),
            "only 8-bit and 4-bit floats can have scale or amax pointers"
        );

        let a = Operation::new(matmul.on_a)?.apply(a.1);
        let b = Operation::new(matmul.on_b)?.apply(b.1);
        let matrices = [a, b, c.1, d.1];
        let sizes = matrices.map(|it| it.size());
        let [[m, k], [_, n], ..] = sizes;
        ensure!(
            sizes == [[m, k], [k, n], [m, n], [m, n]],
            "op(A), op(B), C and D have the sizes {sizes:?}, which do not agree"
        );
        Ok(Self {
            matrices,
            scale_type,
            count,
            epilogue: Epilogue::new(matmul, d.1, layouts.map(|it| it.order == ROW_MAJOR))?,
        })
    }

    /// `alpha` and `beta`, as the pointer mode says.
    ///
    /// # Safety
    ///
    /// Each that is on the host must be null, or hold a value of the scale type.
    unsafe fn scales(&self, matmul: &Matmul, [alpha, beta]: [Scalar; 2]) -> Result<(Scale, Scale)> {
        let rows = self.matrices[3].size()[0];
        // SAFETY: the caller vouches for those that the mode puts on the host.
        let on_host = |name, pointer| unsafe { host_scale(name, pointer, self.scale_type) };
        let on_device = |name: &'static CStr, pointer: Scalar, len, stride| {
            ensure!(!pointer.is_null(), "{} is null", name.to_string_lossy());
            let vector = Argument::new(name, pointer.addr() as DevicePtr, self.scale_type, 1);
            Ok(Scale::OnDevice(vector.strided(stride).any_vector(len)))
        };
        let alpha = match matmul.pointer_mode {
            0 => on_host(c"alpha", alpha),
            1 => on_device(c"alpha", alpha, 1, 0),
            2 | ALPHA_VECTOR_BETA_ZERO => on_device(c"alpha", alpha, rows, 0),
            _ => on_device(c"alpha", alpha, rows, matmul.alpha_vector_stride),
        };
        let beta = match matmul.pointer_mode {
            1 => on_device(c"beta", beta, 1, 0),
            2 => on_device(c"beta", beta, rows, 0),
            ALPHA_VECTOR_BETA_ZERO => Ok(Scale::ZERO),
            _ => on_host(c"beta", beta),
        };
        Ok((alpha?, beta?))
    }

    fn launch(self, call: &Call, (alpha, beta): (Scale, Scale)) -> Result {
        let [a, b, c, d] = self.matrices;
        let product = Product {
            alpha,
            a,
            b,
            beta,
            c,
            d,
        };
        let mut pointers = product.pointers();
        pointers.extend(self.epilogue.pointers());
        require_pointers(&product)?;
        if self.count <= 0 || d.size().contains(&0) {
            let problem = "D or the batch is empty, which cuBLASLt cannot launch";
            return Err(Error::Unchecked(Status::ExecutionFailed, problem.into()));
        }
        call.launch(&pointers, self.count as usize, move |memory, index| {
            with_number!(self.scale_type, T => {
                let mut result = product.compute::<T>(memory, index)?;
                self.epilogue.apply(memory, index, &product, &mut result)?;
                d.member(memory, index)?.store(memory, result)
            })
        })
    }
}

impl Layout {
    /// The matrix at `pointer`.
    fn matrix(&self, name: &'static CStr, pointer: DevicePtr) -> Result<(Argument, Operand)> {
        if self.plane_offset != 0 {
            return Err(Error::Unsupported("planar complex matrices".into()));
        }
        let argument = Argument::new(name, pointer, data_type(self.data_type)?, self.leading);
        let argument = match self.batch_mode {
            0 => argument.strided(self.batch_stride),
            1 => argument.indirect(),
            other => return Err(Error::Unsupported(format!("cublasLtBatchMode_t {other}"))),
        };
        let rows = size("the number of rows", self.rows as i64)?;
        let columns = size("the number of columns", self.columns as i64)?;
        let matrix = match self.order {
            0 => argument.matrix([rows, columns])?,
            ROW_MAJOR => argument.after(Operation::Transpose, [rows, columns])?,
            other => return Err(Error::Unsupported(format!("cublasLtOrder_t {other}"))),
        };
        Ok((argument, matrix))
    }
}

impl Matmul {
    fn scales_of_narrow_floats(&self) -> [DevicePtr; 8] {
        [
            self.a_scale,
            self.b_scale,
            self.c_scale,
            self.d_scale,
            self.d_output_scale,
            self.d_maximum,
            self.auxiliary_scale,
            self.auxiliary_maximum,
        ]
    }
}

export! {
    fn cublasLtMatmul(
        handle: Handle, matmul: Option<&Matmul>, alpha: Scalar,
        a: DevicePtr, a_layout: Option<&Layout>, b: DevicePtr, b_layout: Option<&Layout>,
        beta: Scalar,
        c: DevicePtr, c_layout: Option<&Layout>, d: DevicePtr, d_layout: Option<&Layout>,
        _algorithm: usize, _workspace: DevicePtr, _workspace_bytes: usize, stream: Stream,
    ) {
        let mut call = Call::new("cublasLtMatmul", handle)?;
        call.settings.stream = stream;
        let matmul = given(matmul)?;
        let problem = Problem::new(matmul, [a_layout, b_layout, c_layout, d_layout], [a, b, c, d])?;
        let leading = |layout: Option<&Layout>| layout.or(d_layout).map(|it| it.leading);
        ensure!(
            c != d || leading(c_layout) == leading(d_layout),
            "C is also D, but has another leading dimension"
        );
        // SAFETY: the contract is the same.
        let scales = unsafe { problem.scales(matmul, [alpha, beta]) }?;
        problem.epilogue.require_pointers(matmul)?;
        problem.launch(&call, scales)
    }

    fn cublasLtMatmulAlgoGetHeuristic(
        handle: Handle, matmul: Option<&Matmul>,
        a: Option<&Layout>, b: Option<&Layout>, c: Option<&Layout>, d: Option<&Layout>,
        preference: Option<&Preference>, wanted: c_int, results: Out<'_, Heuristic>,
        count: Out<'_, c_int>,
    ) {
        Settings::of(handle)?;
        given(preference)?;
        ensure!(wanted > 0, "requestedAlgoCount is {wanted}");
        let problem = Problem::new(given(matmul)?, [a, b, c, d], [0; 4]);
        put(count, problem.is_ok().into())?;
        problem?;
        put(results, Heuristic::usable())
    }

    fn cublasLtMatmulAlgoCheck(
        handle: Handle, matmul: Option<&Matmul>,
        a: Option<&Layout>, b: Option<&Layout>, c: Option<&Layout>, d: Option<&Layout>,
        _algorithm: usize, result: Out<'_, Heuristic>,
    ) {
        Settings::of(handle)?;
        Problem::new(given(matmul)?, [a, b, c, d], [0; 4])?;
        put(result, Heuristic::usable())
    }
}

impl Heuristic {
    fn usable() -> Self {
        Self {
            waves: 1.0,
            ..Self::default()
        }
    }
}
