<?xml version='1.0' encoding='utf-8'?>
<testsuites name="conformance" tests="1" failures="1" errors="0" skipped="0">
  <testsuite name="numpy.eager" tests="1" failures="1" errors="0" skipped="0">
    <testcase classname="numpy.eager" name="numpy-eager-variance-float32-forward">
      <failure type="fail" message="variance forward float32 on variance.py:one_pass with numpy: wrong on x with a mean of 1024 deviations and 1 more kind of input: the errors are everywhere; about 3.1 bits are right there, and at least 15.7 should be; the example itself passes; if such inputs cannot occur, leave them out with --vary or --range">FAIL variance forward float32 on variance.py:one_pass with numpy 2.4.6 (cpu, eager): wrong
  in     the output
  input  x with a mean of 1024 deviations (shape [16, 40]; seed 0)
  note   the errors are everywhere
         about 3.1 bits are right there, and at least 15.7 should be
         the example itself passes; if such inputs cannot occur, leave them out with --vary or --range
  worst  element [2]
  got    0.875 (0x1.cp-1)
  want   1.0928051 (0x1.17c214p+0)
  error  absolute 0.218, relative 0.199: no digit right (1.8e6 ULP)
  budget 2,283 ULP, or 0.00027 here (from the reference's dtypes)
  also   on 1 more kind of input: x with a mean of -128 deviations
  rerun  conformance compare variance.py:one_pass variance.py:reference --replay compared/inputs/variance-9a42fbea98e5.npz</failure>
      <system-out>  error  3.6e-8 for the kernel, 6.8e-8 for the reference as written, 2.4e-8 for correct rounding (relative, in norm, on the example)
  judged 176 values, on 11 kinds of input</system-out>
    </testcase>
  </testsuite>
</testsuites>
