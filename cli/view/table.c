#include "cli/view/table.h"

#include "cli/common/groups.h"
#include "cli/common/text.h"

#include <locale.h>
#include <string.h>

#define INDENT_COLUMNS 2

struct label {
    char text[GROUP_PATH_BYTES * TEXT_ESCAPE_FACTOR];
};

/* The first row shows its whole path, and the others their names, indented. */
static void make_label(struct label *label, const struct row *row)
{
    size_t indent = (size_t)row->depth * INDENT_COLUMNS;

    memset(label->text, ' ', indent);
    text_for_terminal(label->text + indent, sizeof(label->text) - indent,
                      row->depth == 0 ? row->path : row->name);
}

int table_name_columns(const struct snapshot *snapshot)
{
    int widest = text_columns(TABLE_NAME_HEADING);

    /* Names are UTF-8 whatever the user's locale is. */
    if (setlocale(LC_CTYPE, "C.UTF-8") == NULL)
        setlocale(LC_CTYPE, "");

    for (size_t i = 0; i < snapshot->count; i++) {
        struct label label;
        make_label(&label, &snapshot->rows[i]);
        int columns = text_columns(label.text);
        widest = columns > widest ? columns : widest;
    }
    return widest;
}

void table_print_name(const struct row *row, int columns)
{
    struct label label;

    make_label(&label, row);
    text_print_fitted(stdout, label.text, columns);
}
