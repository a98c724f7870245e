DROP TABLE IF EXISTS products;
CREATE TABLE products (sku TEXT PRIMARY KEY, name TEXT NOT NULL, stock INTEGER NOT NULL);
INSERT INTO products VALUES
    ('tea', 'Green tea', 40),
    ('pot', 'Teapot', 3),
    ('cup', 'Cup', 10),
    ('tin', 'Tin', 25);
