/* A request's JSON gives the same tensors wherever it is cut, and they fill their body exactly. */
#include "common/digest.h"
#include "gateway/rest/reader.h"
#include "tests/fuzz/fuzz.h"

static uint64_t digest_of(const struct reader *reader)
{
    struct ask ask = {0};
    uint64_t binary_bytes = reader_describe(reader, &ask);
    size_t length = reader_tensor_bytes(reader);
    uint8_t *body = must_calloc(MAX(length, 1), 1);
    reader_copy_tensors(reader, body);
    uint64_t digest = digest_add(DIGEST_START, body, length), stated_bytes = 0;
    free(body);
    assert_true(ask.input_count <= TENSOR_MAX_COUNT && ask.output_count <= TENSOR_MAX_COUNT);
    for (size_t i = 0; i < ask.input_count; i++) {
        const struct asked_input *input = &ask.inputs[i];
        struct shape_text shape = shape_text(&input->shape);
        digest = digest_add(digest, input->name, strlen(input->name));
        digest = digest_add(digest, shape.text, strlen(shape.text));
        stated_bytes += input->bytes;
    }
    if (binary_bytes != UINT64_MAX)
        assert_int_equal(stated_bytes, length + binary_bytes);
    for (size_t i = 0; i < ask.output_count; i++)
        digest = digest_add(digest, ask.outputs[i].name, strlen(ask.outputs[i].name));
    for (const struct parameter *each = ask.parameters.items;
         each && each < ask.parameters.items + ask.parameters.count; each++)
        digest = digest_add(digest, each->key, strlen(each->key));
    return ask.id ? digest_add(digest, ask.id, strlen(ask.id)) : digest;
}

/* 0 if it is refused. */
static uint64_t read_json(struct cutter cutter)
{
    struct reader *reader = reader_new();
    struct error error = {""};
    enum status status = STATUS_OK;
    while (status == STATUS_OK && cutter_next(&cutter, SIZE_MAX))
        status = reader_feed(reader, cutter.piece, cutter.length, &error);
    cutter_fini(&cutter);
    for (bool goes_on = status == STATUS_OK; goes_on; goes_on = status == STATUS_AGAIN)
        status = reader_finish(reader, cutter.whole ? MIB : 7, &error);
    assert_true(status == STATUS_OK || (status == STATUS_INVALID && error.text[0]));
    uint64_t digest = status == STATUS_OK ? digest_of(reader) : 0;
    reader_free(reader);
    return digest;
}

static bool run(const uint8_t *data, size_t length)
{
    uint64_t whole = read_json(cutter_of(data, length, true));
    assert_int_equal(read_json(cutter_of(data, length, false)), whole);
    return whole != 0;
}

static void prepare(void)
{
    static const char *const TENSORS[][2] = {
        {"FP32", "[1.5,-2e-3],[0,1E9]"},
        {"FP16", "0.1,65504,-0,1e-7"},
        {"BF16", "1,2,3,4.5"},
        {"FP64", "1e308,4.9e-324,0,1"},
        {"INT8", "[-128,127],[0,1]"},
        {"UINT64", "18446744073709551615,0,1,2"},
        {"BOOL", "true,false,true,true"},
        {"BYTES", "\"\",\"a\\n\\u0000\",\"\\ud83d\\ude00\",\"\xc3\xa9\""},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(TENSORS); i++) {
        char *json = must_format(
            "{\"id\":\"7\",\"parameters\":{\"priority\":1,\"slice\":\"a\",\"b\":true},\"inputs\":["
            "{\"name\":\"x\",\"datatype\":\"%s\",\"shape\":[2,2],\"data\":[%s]},"
            "{\"data\":[%s],\"shape\":[2,2],\"datatype\":\"%s\",\"name\":\"y\"}]}",
            TENSORS[i][0], TENSORS[i][1], TENSORS[i][1], TENSORS[i][0]);
        fuzz_seed(json, strlen(json));
        free(json);
    }
    fuzz_seed_literal("{\"inputs\":[{\"name\":\"x\",\"datatype\":\"INT32\",\"shape\":[1],"
                      "\"parameters\":{\"binary_data_size\":4}}],"
                      "\"outputs\":[{\"name\":\"y\",\"parameters\":{\"classification\":2}}]}");
}

FUZZ_TARGET("rest-json", prepare, run)
