"""Numba's compiler, without the work that it would repeat.

Left alone, Numba optimises every function and makes machine code of it, and does both again in each
caller. Here a part is only translated, and a kernel is optimised once, with all its parts.

This file and `cache.py` hold all that rests on Numba's private classes, and are the reason for the
upper bound on its version.
"""

import gc
from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes


class _Kernel(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Only what lets reference counts be paired off, which must come before vectorising."""
        module.data_layout = self.codegen._data_layout
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_refprune_pass()
        passes.run(module, self.codegen._pass_builder())


class _Rolled(_Kernel):
    def _optimize_final_module(self) -> None:
        tuning = binding.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_unrolling = tuning.slp_vectorization = False
        builder = binding.create_pass_builder(self.codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _Part(_Kernel):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Flags(compiler.Flags):
    def values(self) -> Any:
        """Flags are compared at every operator, and Numba would list their defaults each time."""
        return self._values


class Compiler(compiler.Compiler):
    """A function is a part if Python cannot call it."""

    library = _Kernel

    def define_pipelines(self) -> Any:
        """Kernels are plain loops, with no closures or array expressions to look for."""
        (steps,), unused = super().define_pipelines(), (InlineClosureLikes, NopythonRewrites)
        steps.passes = [step for step in steps.passes if step[0] not in unused]
        return [steps]

    def compile_extra(self, function: Any) -> Any:
        state, collecting = self.state, gc.isenabled()
        state.flags = _Flags(state.flags)
        part = state.flags.no_compile = state.flags.no_cpython_wrapper
        library = (_Part if part else self.library)(state.targetctx.codegen(), function.__name__)
        library.enable_object_caching()
        state.library = library
        # Compiling makes many lasting objects, and searching them for garbage takes a tenth longer.
        gc.disable()
        try:
            result = super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()
        if part:
            # Callers find a function by its entry point, which must be a built-in of its own.
            result = result._replace(entry_point=library.__sizeof__)
            state.targetctx.insert_user_function(result.entry_point, result.fndesc, [library])
        return result


class RolledCompiler(Compiler):
    """Unrolls no loop."""

    library = _Rolled
