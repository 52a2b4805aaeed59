"""A product as generated code holds it. Only its table of kernels knows the dtypes."""

from rankone.codegen.control import call_through, loop, when
from rankone.codegen.memory import NULL, Pointer
from rankone.codegen.structs import Struct
from rankone.codegen.values import Int, Operand, Variable, maximum, minimum
from rankone.kernels.epilogues.epilogue import Output
from rankone.kernels.matrix import Batch, Matrix
from rankone.kernels.recipe import Kernels

MOST_AXES = 64  # NumPy's own limit


class Axis(Struct):
    """A batch axis, and the strides along it."""

    length: Int
    a: Int
    b: Int
    c: Int
    rows: Int


class Product(Struct):
    """C = epilogue(A·B), for each member of the batch. A piece of a product is a product too."""

    table: Pointer
    m: Int
    n: Int
    k: Int
    a: Matrix
    b: Matrix
    out: Output
    finish: Pointer  # the code of the epilogue, or NULL if the sums go into C as they are
    axes: Int
    batch: Pointer  # it has room for one Axis even if there are none

    @property
    def kernels(self) -> Kernels:
        return Kernels(self.table)

    @property
    def c(self) -> Matrix:
        return self.out.c

    def axis(self, index: Operand) -> Axis:
        return Axis.at(self.batch, index)

    @property
    def last_axis(self) -> Axis:
        """Its fields hold anything if there are no axes."""
        return self.axis(maximum(self.axes - 1, 0))

    def batch_size(self) -> Int:
        count = Variable(1)
        for index in loop(self.axes):
            count.set(count * self.axis(index).length)
        return count.get()

    def move(self, axis: Axis, by: Operand) -> None:
        """Go `by` members along a batch axis."""
        self.a.data += by * axis.a
        self.b.data += by * axis.b
        self.c.data += by * axis.c
        self.out.rows.data += by * axis.rows

    def member(self, index: Int, axes: Int) -> "Product":
        """A copy that is moved along the first so many axes, counting through them in C order."""
        new, rest = self.copy(), Variable(index)
        for from_end in loop(axes):
            axis = self.axis(axes - 1 - from_end)
            new.move(axis, rest % axis.length)
            rest.set(rest // axis.length)
        return new

    def crop(self, i: Operand, j: Operand, rows: Operand, columns: Operand) -> None:
        """Keep so much of C from (i, j), or as much as there is."""
        self.update(m=minimum(rows, self.m - i), n=minimum(columns, self.n - j))
        self.a.data, self.b.data = self.a.element(i, 0), self.b.element(0, j)
        self.out.move(i, j)

    def block(self, i: Operand, j: Operand, rows: Operand, columns: Operand) -> "Product":
        """A copy that is cropped."""
        new = self.copy()
        new.crop(i, j, rows, columns)
        return new

    def stretch(self, start: Operand, depth: Operand) -> "Product":
        """The piece that sums so many steps of k from `start`, or as many as there are."""
        new = self.copy()
        new.k = minimum(depth, self.k - start)
        new.a.data, new.b.data = self.a.element(0, start), self.b.element(start, 0)
        return new

    def sum_into(self, buffer: Pointer, row: Int) -> None:
        """Put the sums in this buffer as they are, and leave the epilogue out."""
        self.c.update(data=buffer, row=row, column=self.kernels.sum_size)
        self.finish = NULL

    def as_batch(self, count: Operand = 1, a: Operand = 0, b: Operand = 0, c: Operand = 0) -> Batch:
        """This product and more like it, with these strides from one to the next."""
        new = Batch.local(
            count=count, m=self.m, n=self.n, k=self.k, a=self.a, b=self.b, sums=self.c
        )
        new.update(a_next=a, b_next=b, sums_next=c)
        return new

    def finish_from(self, sums: Matrix) -> None:
        """Apply the epilogue to these sums, unless it has none and they are in C already."""
        with when(self.finish != NULL):
            call_through(self.finish, self.out.copy(), sums.copy(), self.m, self.n)
